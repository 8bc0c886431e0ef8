// Builds a plan from layers, and checks that they fit each other and their tensors.
#pragma once

#include <map>
#include <string_view>

#include "engine/embedding_ops.hpp"
#include "engine/plan.hpp"
#include "engine/row_ops.hpp"

namespace pympl {

template <class T>
const Activation<T>& find_activation(const Kernels<T>& kernels, const std::string& name) {
    for (Index i = 0; i < kernels.activation_count; ++i) {
        if (name == kernels.activations[i].name) return kernels.activations[i];
    }
    throw std::invalid_argument("the engine has no layer called '" + name + "'");
}

template <class T>
class Planner {
  public:
    Planner(const Kernels<T>& kernels, const Parameters<T>& parameters, Purpose purpose)
        : kernels_(kernels), parameters_(parameters), purpose_(purpose) {}

    Plan<T> build(Index inputs, const std::vector<LayerSpec>& layers) && {
        append(std::make_unique<InputOp<T>>(), inputs);
        if (purpose_ == Purpose::trace) plan_.layer_results.push_back(&last());
        for (Index index = 0; index < std::ssize(layers); ++index) {
            add_layer(layers[index], index);
            if (purpose_ == Purpose::trace) plan_.layer_results.push_back(&append_copy());
        }
        require(open_blocks_.empty(), "a residual block never ends");
        mark_tied_uses();
        assign_slots();
        return std::move(plan_);
    }

  private:
    Op<T>& last() { return *plan_.ops.back(); }

    void add_layer(const LayerSpec& layer, Index index) {
        const std::string_view kind = layer.kind;
        const Index width = last().value.width;
        const Shape vector{1, layer.width};
        if (kind == "dense" || kind == "dense_transposed") return add_dense(layer, kind != "dense");
        if (kind == "embedding") return add_embedding<EmbeddingOp<T>>(layer);
        if (kind == "periodic") return add_embedding<PeriodicOp<T>>(layer);
        require(layer.width == width, "a layer's width differs from that of the layer before it");
        if (kind == "prelu") return add(std::make_unique<PreluOp<T>>(), layer, {vector});
        if (kind == "scale") return add(std::make_unique<ScaleOp<T>>(), layer, {vector});
        if (kind == "standardize" || kind == "unstandardize") {
            return add(std::make_unique<StandardizeOp<T>>(kind != "standardize"), layer,
                       {vector, vector});
        }
        if (kind == "layer_norm") {
            return add(std::make_unique<LayerNormOp<T>>(new_slot(width + 1), layer.constant(0)),
                       layer, {vector, vector});
        }
        if (kind == "residual_begin") return open_blocks_.push_back(&append_copy());
        if (kind == "residual_end") return end_residual();
        add_pointwise(layer, index);
    }

    void add_dense(const LayerSpec& layer, bool flipped) {
        const Index inputs = last().value.width;
        std::vector<Shape> shapes{flipped ? Shape{inputs, layer.width} : Shape{layer.width, inputs},
                                  {1, layer.width}};
        require(!layer.tensors.empty(), "a dense layer needs weights");
        shapes.resize(std::min<std::size_t>(layer.tensors.size(), 2));
        const Tensor& weights = parameters_.tensor(layer.tensors[0]);
        add(std::make_unique<DenseOp<T>>(weights.transposed != flipped), layer, shapes, true);
        last().multiply_adds +=
            static_cast<double>(weights.rows * ceil_div(weights.columns, kLine<T>) * kLine<T>);
        if (purpose_ != Purpose::predict)
            plan_.partial_sums = std::max(plan_.partial_sums, most_partial_sums(weights));
        if (weights.transposed && !flipped) plan_.untied_weights.push_back(layer.tensors[0]);
        if (plan_.ops.size() == 2)
            plan_.takes_sparse = plan_.input().tail.empty() && !wants_input_gradient();
    }

    template <class Kind>
    void add_embedding(const LayerSpec& layer) {
        auto op = std::make_unique<Kind>(layer, last().value.width);
        const std::vector<Shape> shapes = op->shapes();
        add(std::move(op), layer, shapes);
    }

    void add_pointwise(const LayerSpec& layer, Index index) {
        const bool dropout = layer.kind == "dropout";
        require(!dropout || (layer.constant(0) >= 0 && layer.constant(0) <= 1),
                "a dropout rate lies between 0 and 1");
        if (dropout && purpose_ == Purpose::predict) return;
        if (purpose_ == Purpose::trace) append_copy();
        last().tail.push_back(
            {dropout ? nullptr : &find_activation(kernels_, layer.kind), layer.constant(0), index});
    }

    void end_residual() {
        require(!open_blocks_.empty(), "a residual block ends before it begins");
        CopyOp<T>& begin = *open_blocks_.back();
        open_blocks_.pop_back();
        require(begin.value.width == last().value.width, "a residual block must keep its width");
        CopyOp<T>& end = append_copy();
        end.value_added = begin.previous;
        begin.gradient_added = &end;
        skips_[begin.previous] = &end;
    }

    void add(std::unique_ptr<Op<T>> op, const LayerSpec& layer, const std::vector<Shape>& shapes,
             bool dense = false) {
        require(layer.tensors.size() == shapes.size(), "a layer has the wrong number of tensors");
        for (std::size_t i = 0; i < shapes.size(); ++i) {
            const Tensor& tensor = parameters_.tensor(layer.tensors[i]);
            require(tensor.shape.rows == shapes[i].rows &&
                        tensor.shape.columns == shapes[i].columns &&
                        (!tensor.transposed || (dense && i == 0)),
                    "a tensor does not fit its layer");
            op->uses.push_back({layer.tensors[i]});
        }
        append(std::move(op), layer.width);
    }

    template <class Kind>
    Kind& append(std::unique_ptr<Kind> op, Index width) {
        require(width > 0 && width <= std::numeric_limits<std::int32_t>::max(),
                "a layer has between 1 and 2147483647 units");
        Kind& added = *op;
        added.previous = plan_.ops.empty() ? nullptr : &last();
        added.value.width = width;
        added.multiply_adds += 4.0 * static_cast<double>(padded_stride<T>(width));
        plan_.ops.push_back(std::move(op));
        return added;
    }

    CopyOp<T>& append_copy() { return append(std::make_unique<CopyOp<T>>(), last().value.width); }

    void mark_tied_uses() {
        std::vector<Use*> latest(parameters_.count());
        for (const auto& op : plan_.ops) {
            for (Use& use : op->uses) {
                if (Use* earlier = latest[use.tensor]) {
                    earlier->last = use.first = false;
                    std::erase(plan_.untied_weights, use.tensor);
                }
                latest[use.tensor] = &use;
            }
        }
    }

    [[nodiscard]] bool wants_input_gradient() const {
        return purpose_ == Purpose::differentiate || purpose_ == Purpose::trace;
    }

    Slot new_slot(Index width) {
        const Slot slot{plan_.row_elements, width, padded_stride<T>(width)};
        plan_.row_elements += slot.stride;
        return slot;
    }

    // Only slots of equal width are reused: then a row stays with the thread that owns it.
    void assign_values() {
        std::multimap<Index, Slot> unused;
        std::multimap<const Op<T>*, Slot> freed_by;
        for (std::size_t index = 1; index < plan_.ops.size(); ++index) {
            Op<T>& op = *plan_.ops[index];
            const auto found = unused.find(op.value.width);
            op.value =
                found == unused.end() ? new_slot(op.value.width) : unused.extract(found).mapped();
            if (purpose_ != Purpose::predict) continue;
            while (const auto freed = freed_by.extract(&op))
                unused.emplace(freed.mapped().width, freed.mapped());
            if (skips_.contains(&op)) freed_by.emplace(skips_[&op], op.value);
            else if (index + 1 < plan_.ops.size())
                freed_by.emplace(plan_.ops[index + 1].get(), op.value);
        }
    }

    void assign_slots() {
        assign_values();
        const bool backward = purpose_ != Purpose::predict;
        Op<T>& input = *plan_.ops.front();
        Index widest = wants_input_gradient() ? input.value.width : 1;
        for (std::size_t index = 1; backward && index < plan_.ops.size(); ++index) {
            plan_.ops[index]->gradient = new_slot(plan_.ops[index]->value.width);
            widest = std::max(widest, plan_.ops[index]->value.width);
        }
        const Slot spare = new_slot(widest);
        for (const auto& op : plan_.ops) op->spare = {spare.offset, op->value.width, spare.stride};
        for (Slot* slot :
             {&plan_.targets, &plan_.weights, &plan_.other_targets, &plan_.other_weights}) {
            *slot = new_slot(last().value.width);
        }
        plan_.hidden_elements = plan_.row_elements;
        input.value = new_slot(input.value.width);
        if (wants_input_gradient()) input.gradient = new_slot(input.value.width);
        if (purpose_ == Purpose::train) plan_.other_input = new_slot(input.value.width);
    }

    const Kernels<T>& kernels_;
    const Parameters<T>& parameters_;
    Purpose purpose_;
    Plan<T> plan_;
    std::vector<CopyOp<T>*> open_blocks_;
    std::map<const Op<T>*, const Op<T>*> skips_;  // from a block's input to its end
};

}  // namespace pympl
