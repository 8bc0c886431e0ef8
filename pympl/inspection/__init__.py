"""Seeing inside a model: traces, gradient checks, diagnosis and plots."""

from pympl.inspection.diagnosis import Diagnosis as Diagnosis
from pympl.inspection.diagnosis import diagnose as diagnose
from pympl.inspection.findings import Finding as Finding
from pympl.inspection.gradient_check import GradientCheck as GradientCheck
from pympl.inspection.gradient_check import check_gradients as check_gradients
from pympl.inspection.plots import plot_activation_functions as plot_activation_functions
from pympl.inspection.plots import plot_decision_boundary as plot_decision_boundary
from pympl.inspection.plots import plot_history as plot_history
from pympl.inspection.plots import plot_layer_activations as plot_layer_activations
from pympl.inspection.plots import plot_layer_gradients as plot_layer_gradients
from pympl.inspection.tracing import LayerTrace as LayerTrace
from pympl.inspection.tracing import Trace as Trace
from pympl.inspection.tracing import trace as trace
