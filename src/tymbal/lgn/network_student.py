"""The `lgn` and `clgn` students: thermometer code, gates, group sum and output, and their hardening to a circuit."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from tymbal.circuit import MAX_FAN_IN, UNUSED, Circuit
from tymbal.core.arrays import Array
from tymbal.core.errors import require
from tymbal.core.seeds import create_generator, derive_seed
from tymbal.lgn.dataset import DistillationDataset
from tymbal.lgn.layers import LogicConv2d, LogicDense, LogicLayer, LogicNetwork, OrPool2d
from tymbal.lgn.networks.gates import compute_truth_tables
from tymbal.lgn.networks.output import CurvedOutput, LinearOutput
from tymbal.lgn.networks.thermometer import Thermometer, compute_initial_thresholds
from tymbal.lgn.settings import MAX_NODE_COUNT, Student

_LOCAL_WIRING_BITS = 100
"""With local wiring, the maximum distance between the inputs of a gate, in bits of the thermometer code."""
_INITIALISATION_EVENT_COUNT = 30_000


def _build_thermometer(settings: Student, inputs: Array, input_bits: int) -> Thermometer:
    """Build the encoder, with `settings.thresholds` or with thresholds fitted to `inputs` (N, *shape)."""
    rows = inputs.reshape(len(inputs), -1)
    if settings.thresholds is None:
        thresholds = compute_initial_thresholds(rows, settings.get_level_count(rows.shape[1]))
    else:
        require(
            max(settings.thresholds) < 2**input_bits,
            f"no {input_bits}-bit input reaches the threshold {max(settings.thresholds)}. Lower it.",
        )
        thresholds = np.repeat(sorted(settings.thresholds), rows.shape[1])
    return Thermometer(thresholds.reshape(-1, *inputs.shape[1:]), settings.learn_thresholds)


def _build_network(settings: Student, input_shape: tuple[int, ...], seed: int) -> LogicNetwork:
    """Build the gate layers that read the thermometer code of events of `input_shape`."""
    code_shape = (settings.get_level_count(math.prod(input_shape)), *input_shape)
    bit_count = math.prod(code_shape)
    widths = settings.get_layer_widths(bit_count)
    tree_count = settings.get_tree_count(code_shape[0])
    node_count = bit_count + sum(widths) + tree_count * 2**settings.depth * math.prod(input_shape) // settings.stride**2
    require(
        node_count <= MAX_NODE_COUNT,
        f"the network has about {node_count:,} comparisons and gates; the limit is {MAX_NODE_COUNT:,}. "
        "Use fewer inputs, levels or trees, or narrower layers.",
    )
    is_local = settings.wiring == "local"
    layers: list[LogicLayer] = []
    if tree_count:
        require(
            len(input_shape) == 2, f"a clgn needs 2-D images, and an event has shape {input_shape}. Use the kind lgn."
        )
        convolution = LogicConv2d(
            code_shape,
            tree_count,
            settings.depth,
            settings.field,
            settings.stride,
            settings.gates,
            settings.residual,
            seed,
            is_local,
        )
        layers += [convolution, OrPool2d(convolution.out_shape, settings.pool, settings.gates)]
    for index, width in enumerate(widths):
        layers.append(
            LogicDense(
                inputs=math.prod(layers[-1].out_shape if layers else code_shape),
                outputs=width,
                form=settings.gates,
                residual=settings.residual,
                seed=derive_seed(seed, "layer", index),
                reach=_LOCAL_WIRING_BITS / bit_count if is_local else None,
            )
        )
    return LogicNetwork(layers)


class LogicStudent(nn.Module):
    """A torch module from raw counts to scores. In `eval()` mode it computes exactly what its circuit does.

    Stored checkpoints contain the attribute names of its submodules, parameters and buffers.
    """

    def __init__(self, settings: Student, dataset: DistillationDataset, seed: int = 0) -> None:
        super().__init__()
        self.input_shape, self.input_bits = dataset.inputs.shape[1:], dataset.input_bits
        self.hardening_progress = 1 - settings.hard_share
        self.network = _build_network(settings, self.input_shape, seed)
        indices = create_generator(seed, "sample").permutation(len(dataset.inputs))[:_INITIALISATION_EVENT_COUNT]
        inputs = dataset.inputs[np.sort(indices)]
        self.thermometer = _build_thermometer(settings, inputs, self.input_bits)
        term_count = self.network.graph.outputs.size
        self.output = (
            LinearOutput(term_count, dataset.scores, settings.table_size)
            if settings.output == "linear"
            else CurvedOutput(
                term_count, dataset.scores, settings.table_size, self._build_sum_circuit().compute_counts(inputs)
            )
        )

    def forward(self, inputs: Tensor) -> Tensor:
        """Map raw counts `inputs` (N, *input_shape) to scores (N,)."""
        return self.output(self.network(self.thermometer(inputs))[:, 0])  # type: ignore[no-any-return]

    def compute_loss(self, inputs: Tensor, scores: Tensor, progress: float) -> Tensor:
        """Compute the mean absolute error of a batch of `inputs` to `scores`. `progress` runs from 0 to 1."""
        self.network.hard = progress >= self.hardening_progress
        return nn.functional.l1_loss(self(inputs), scores)

    @torch.no_grad()
    def _build_sum_circuit(self) -> Circuit:
        """Build the hardened circuit up to its sum, with a placeholder output table."""
        graph = self.network.graph
        thresholds = self.thermometer.compute_thresholds().ceil().clamp(0, 2**self.input_bits)
        return Circuit(
            input_shape=self.input_shape,
            input_bits=self.input_bits,
            compare_input=np.arange(graph.input_count, dtype=np.int32) % math.prod(self.input_shape),
            compare_threshold=thresholds.cpu().numpy().astype(np.int32),
            gate_inputs=np.pad(
                graph.gates[:, :2].astype(np.int32), ((0, 0), (0, MAX_FAN_IN - 2)), constant_values=UNUSED
            ),
            gate_table=compute_truth_tables(self.network.get_gate_parameters()).cpu().numpy()[graph.gates[:, 2]],
            sum_nodes=graph.outputs[0].astype(np.int32),
            sum_weights=np.ones(graph.outputs.size, np.int32),
            sum_shift=0,
            output_table=np.zeros(1, np.int32),
            fraction_bits=0,
        )

    def build_circuit(self) -> Circuit:
        """Build the hardened circuit of this model, not yet simplified."""
        shift, table = self.output.build_table()
        return replace(
            self._build_sum_circuit(), sum_shift=shift, output_table=table, fraction_bits=self.output.fraction_bits
        )
