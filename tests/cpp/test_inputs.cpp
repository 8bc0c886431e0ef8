// The kernels that bring the caller's data into the workspace.
#include "support.hpp"

namespace pympl::testing {
namespace {

// A strided array of `size` bytes an element, at an odd address. If contiguous, the memory ends
// with the last element, as a caller's array may end with its page.
struct Array {
    std::vector<std::byte> memory;
    Source source;

    Array(Dtype dtype, Index size, Index rows, Index columns, Index column_step)
        : memory(1 + rows * columns * size * std::abs(column_step)),
          source{nullptr, rows, columns, columns * size * std::abs(column_step), size * column_step,
                 dtype} {
        source.data = at(0, 0);
    }

    std::byte* at(Index i, Index j) {
        const Index first = source.column_bytes < 0 ? source.row_bytes + source.column_bytes : 0;
        return memory.data() + 1 + first + i * source.row_bytes + j * source.column_bytes;
    }
};

template <class Stored>
Stored stored_value(Index i, Index j) {
    const std::uint64_t bits = derive_key(i, j);
    if constexpr (std::is_integral_v<Stored>) return static_cast<Stored>(bits);
    else return static_cast<Stored>(static_cast<double>(static_cast<Index>(bits)) * 1e-17);
}

// Element (i, j) of a test array, as the caller stores it and as the kernel should give it.
template <class T, class Stored>
T place(std::byte* to, Index i, Index j) {
    const auto value = stored_value<Stored>(i, j);
    std::memcpy(to, &value, sizeof value);
    return static_cast<T>(value);
}

TEST_CASE_TEMPLATE("gather converts every dtype, stride and row order", T, float, double) {
    struct Kind {
        Dtype dtype;
        Index size;
        T (*write)(std::byte*, Index, Index);
    };
    const std::vector<Kind> kinds{
        {Dtype::f32, 4, place<T, float>},        {Dtype::f64, 8, place<T, double>},
        {Dtype::i8, 1, place<T, std::int8_t>},   {Dtype::u8, 1, place<T, std::uint8_t>},
        {Dtype::i16, 2, place<T, std::int16_t>}, {Dtype::u16, 2, place<T, std::uint16_t>},
        {Dtype::i32, 4, place<T, std::int32_t>}, {Dtype::u32, 4, place<T, std::uint32_t>},
        {Dtype::i64, 8, place<T, std::int64_t>}, {Dtype::u64, 8, place<T, std::uint64_t>}};
    for_each_shape<T>([&](const Kernels<T>& kernels, Index rows, Index columns) {
        std::vector<Index> order(rows);
        for (Index i = 0; i < rows; ++i) order[i] = (4 + 3 * i) % 5;
        for (const Kind& kind : kinds) {
            for (const Index column_step : {1, 3, -1}) {
                INFO("dtype ", static_cast<int>(kind.dtype), ", column step ", column_step);
                Array array(kind.dtype, kind.size, 5, columns, column_step);
                Grid<T> expected(5, columns);
                expected.fill([&](Index i, Index j) { return kind.write(array.at(i, j), i, j); });
                const Grid<T> out(rows, columns);
                kernels.gather(out, array.source, order.data());
                check_matrix("gathered", out,
                             [&](Index i, Index j) { return expected(order[i], j); });
            }
        }
    });
}

double half_value(Index bits) {
    const auto exponent = static_cast<int>(bits / 1024 % 32);
    const auto fraction = static_cast<double>(bits % 1024) / 1024;
    const double special = fraction == 0 ? kInfinity<double> : kNan<double>;
    const double size =
        exponent == 0 ? std::ldexp(fraction, -14) : std::ldexp(1 + fraction, exponent - 15);
    return (bits < 32768 ? 1 : -1) * (exponent == 31 ? special : size);
}

TEST_CASE_TEMPLATE("gather reads every float16", T, float, double) {
    Array array(Dtype::f16, 2, 1, 65536, 1);
    for (Index j = 0; j < 65536; ++j) {
        const auto bits = static_cast<std::uint16_t>(j);
        std::memcpy(array.at(0, j), &bits, sizeof bits);
    }
    for_each_set<T>([&](const Kernels<T>& kernels) {
        const Grid<T> out(1, 65536);
        const Index row = 0;
        kernels.gather(out, array.source, &row);
        Index wrong = 0;
        for (Index j = 0; j < out.columns; ++j) {
            const double value = half_value(j);
            if (std::isnan(value) ? !std::isnan(out(0, j)) : out(0, j) != value) ++wrong;
        }
        CHECK_EQ(wrong, 0);
    });
}

TEST_CASE_TEMPLATE("one_hot and spread widen the first column", T, float, double) {
    for_each_shape<T>([](const Kernels<T>& kernels, Index rows, Index columns) {
        const auto label = [&](Index i) { return (columns - 1 + 5 * i) % columns; };
        const Grid<T> classes(rows, columns);
        for (Index i = 0; i < rows; ++i) *classes.row(i) = static_cast<T>(label(i));
        const Grid<T> repeated = classes;
        kernels.one_hot(classes);
        check_matrix("one_hot", classes,
                     [&](Index i, Index j) { return j == label(i) ? 1.0 : 0.0; });
        kernels.spread(repeated);
        check_matrix("spread", repeated,
                     [&](Index i, Index) { return static_cast<double>(label(i)); });
    });
}

template <class T>
void check_move(const Kernels<T>& kernels, const ImageMove& move) {
    INFO(move.channels, " channels, down ", move.down, ", right ", move.right, ", flips ",
         move.flip_horizontal, " ", move.flip_vertical);
    Random random;
    const Grid<T> image(1, move.height * move.width * move.channels, random);
    const Grid<T> out(1, image.columns);
    kernels.move_image(out.data, image.data, move);
    check_matrix("pixel", out, [&](Index, Index at) {
        Index y = at / move.channels / move.width - move.down;
        Index x = at / move.channels % move.width - move.right;
        if (y < 0 || y >= move.height || x < 0 || x >= move.width) return 0.0;
        if (move.flip_vertical) y = move.height - 1 - y;
        if (move.flip_horizontal) x = move.width - 1 - x;
        return image(0, (y * move.width + x) * move.channels + at % move.channels);
    });
}

TEST_CASE_TEMPLATE("move_image flips, then shifts", T, float, double) {
    for_each_set<T>([](const Kernels<T>& kernels) {
        for (const Index channels : {1, 3}) {
            for (const Index down : {-4, -1, 0, 4}) {
                for (const Index right : {-18, -2, 0, 1, 18}) {
                    for (const int flips : {0, 1, 2, 3})
                        check_move(kernels,
                                   {5, 19, channels, down, right, flips > 1, flips % 2 == 1});
                }
            }
        }
    });
}

}  // namespace
}  // namespace pympl::testing
