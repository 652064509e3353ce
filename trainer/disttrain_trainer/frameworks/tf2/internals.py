"""What features need of TensorFlow 2's private names."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import tensorflow_server_pb2
from tensorflow.python import pywrap_tfe
from tensorflow.python.autograph.core import ag_ctx, converter
from tensorflow.python.autograph.impl import api as autograph
from tensorflow.python.data.util import structure
from tensorflow.python.eager import context
from tensorflow.python.framework import auto_control_deps_utils, config
from tensorflow.python.ops import control_flow_util, resource_variable_ops
from tensorflow.python.saved_model import save_context

from disttrain_trainer.frameworks import versions
from disttrain_trainer.runtime import graphs
from disttrain_trainer.runtime.internals import Internals, Stage

# By class name: the kind of stage, and its method's keywords, each of which is kept as a private attribute.
_STAGES: dict[str, tuple[str, tuple[str, ...]]] = {
    "TensorSliceDataset": ("source", ("tensors",)),
    "TensorDataset": ("source", ("tensors",)),
    "MapDataset": ("map", ()),
    "ParallelMapDataset": ("map", ("num_parallel_calls",)),
    "BatchDataset": ("batch", ("batch_size", "drop_remainder")),
    "ParallelBatchDataset": ("batch", ("batch_size", "drop_remainder")),
    "RepeatDataset": ("repeat", ("count",)),
    "TakeDataset": ("take", ("count",)),
    "SkipDataset": ("skip", ("count",)),
    "ShardDataset": ("shard", ("num_shards", "index")),
    "ShuffleDataset": ("shuffle", ()),
    "RebatchDataset": ("rebatch", ("batch_sizes", "drop_remainder")),
    "AssertCardinalityDataset": ("assert_cardinality", ()),
    "CacheDataset": ("cache", ()),
    "PrefetchDataset": ("prefetch", ()),
    "OptionsDataset": ("with_options", ()),
    "FilterDataset": ("filter", ()),
    "ZipDataset": ("zip", ()),
    **dict.fromkeys(("FlatMapDataset", "InterleaveDataset", "ParallelInterleaveDataset"), ("interleave", ())),
    **dict.fromkeys(("UnbatchDataset", "PaddedBatchDataset", "WindowDataset"), ("regroup", ())),
}


def graphs_can_be_edited() -> bool:
    """Timestamps rely on how TensorFlow orders and inlines operations, which a new version may change."""
    return versions.TENSORFLOW.has(tf.__version__)


class TensorFlowInternals(Internals):
    def local_variable(self, initial: Callable[[], Any], device: str = "CPU:0") -> Any:
        with tf.init_scope(), tf.device(None), tf.device(device):
            return resource_variable_ops.ResourceVariable(initial(), trainable=False)

    def in_xla(self, graph: Any) -> bool:
        return bool(control_flow_util.GraphOrParentsInXlaContext(graph))

    def is_deterministic(self) -> bool:
        return bool(config.is_op_determinism_enabled())

    def time_after(self, causes: Sequence[Any]) -> Any:
        with tf.device("CPU:0"), tf.control_dependencies(causes):
            return tf.zeros([], tf.float64) if self.is_deterministic() else tf.timestamp()

    def is_saving(self) -> bool:
        return bool(save_context.in_save_context())

    def runs_remotely(self) -> bool:
        return context.context()._server_def is not None

    def with_autograph(self, function: Callable[..., Any], by_request: bool = False) -> Callable[..., Any]:
        options = converter.ConversionOptions(
            recursive=True, user_requested=by_request, optional_features=None
        )

        def converted(*args: Any, **kwargs: Any) -> Any:
            with ag_ctx.ControlStatusCtx(ag_ctx.Status.ENABLED):
                try:
                    return autograph.converted_call(function, args, kwargs, options=options)
                except Exception as error:
                    if hasattr(error, "ag_error_metadata"):
                        raise error.ag_error_metadata.to_exception(error) from None
                    raise

        converted.__name__ = getattr(function, "__name__", "step")
        return converted

    def set_input(self, op: Any, index: int, tensor: Any) -> None:
        op._update_input(index, tensor)

    def set_control_inputs(self, op: Any, causes: Sequence[Any]) -> None:
        op._remove_all_control_inputs()
        op._add_control_inputs(list(causes))

    def written_variables(self, op: Any) -> list[tuple[Any, Any]]:
        if op.type.startswith("Collective"):
            return []  # Its ordering token holds nothing.
        _, written = auto_control_deps_utils.get_read_write_resource_inputs(op)
        described = ((handle, resource_variable_ops.get_eager_safe_handle_data(handle)) for handle in written)
        # A lookup table has no such description, or one with two types.
        return [
            (handle, tf.as_dtype(data.shape_and_type[0].dtype))
            for handle, data in described
            if len(data.shape_and_type) == 1
        ]

    def bodies(self, op: Any) -> list[Any]:
        if not graphs.is_inlined(op):
            return []
        names = [each.name for value in op.node_def.attr.values() for each in (value.func, *value.list.func)]
        functions = (op.graph._get_function(name) for name in names if name)
        return [function.graph for function in functions if function is not None]

    def stages(self, dataset: Any) -> Stage:
        inner = vars(dataset).get("_impl", vars(dataset).get("_dataset"))
        if isinstance(inner, tf.data.Dataset):
            return self.stages(inner)._replace(dataset=dataset)
        name = type(dataset).__name__.lstrip("_")
        kind, keywords = _STAGES.get(name, ("other", ()))
        arguments = {keyword: getattr(dataset, f"_{keyword}") for keyword in keywords}
        inputs = dataset._inputs()
        if hasattr(dataset, "_seed2"):
            arguments["seeds"] = [dataset._seed, dataset._seed2]
        elif name == "RangeDataset":
            kind, arguments = (
                "source",
                {"tensors": [tf.stack([[dataset._start, dataset._stop, dataset._step]])]},
            )
        elif isinstance(getattr(dataset, "_filenames", None), tf.data.Dataset):
            kind, inputs = "interleave", [dataset._filenames]
        functions = dataset._functions()
        python_function = functions[0]._func if kind == "map" else None
        return Stage(
            kind,
            dataset,
            list(map(self.stages, inputs)),
            arguments,
            [f.function for f in functions],
            python_function,
        )

    def apply_traced(self, stage: Stage, element: Any) -> Any:
        (function,) = stage.functions
        inputs = structure.to_tensor_list(stage.inputs[0].dataset.element_spec, element)
        outputs = function._call_flat(inputs, function.captured_inputs)
        return structure.from_compatible_tensor_list(stage.dataset.element_spec, tf.nest.flatten(outputs))

    def set_replicated(self, variable: Any, replicated: bool) -> None:
        own = vars(variable).setdefault("disttrain_aggregation", variable._aggregation)
        for holder in filter(lambda holder: holder is not None, (variable, variable._policy)):
            holder._aggregation = tf.VariableAggregation.ONLY_FIRST_REPLICA if replicated else own

    def build_optimizer(self, optimizer: Any, variables: Sequence[Any]) -> None:
        if not hasattr(optimizer, "built"):
            optimizer = getattr(optimizer, "inner_optimizer", optimizer)
        if not getattr(optimizer, "built", False):
            (getattr(optimizer, "_create_all_weights", None) or optimizer.build)(variables)

    def meet(self, name: str, seconds: float) -> bool:
        if context.context().coordination_service is None:
            return True  # Under DataParallel, where every worker takes the same path through the script.
        try:
            context.context().wait_at_barrier(f"disttrain {name}", int(seconds * 1000))
        except tf.errors.OpError:
            return False
        return True

    def serve_collectives(self, task: int, port: int) -> None:
        server = _server(task, port, {task: f"localhost:{port}"})
        context.context().configure_collective_ops(f"/job:worker/replica:0/task:{task}", ())
        context.context().enable_collective_ops(server)

    def connect_collectives(self, task: int, port: int, addresses: Mapping[int, str]) -> None:
        # The context's own method would print a warning each time.
        server = _server(task, port, addresses).SerializeToString()
        pywrap_tfe.TFE_EnableCollectiveOps(context.context()._handle, server)

    def abort_collectives(self, why: str) -> None:
        context.context().abort_collective_ops(tf.errors.UNAVAILABLE, why)


def send_in_one_piece(session_config: Any) -> None:
    """TensorFlow's ring otherwise sends strings of 4 KiB, and allocates each of them several times."""
    session_config.experimental.recv_buf_max_chunk = -1


def _server(task: int, port: int, addresses: Mapping[int, str]) -> Any:
    server = tensorflow_server_pb2.ServerDef(job_name="worker", task_index=task, protocol="grpc", port=port)
    server.cluster.job.add(name="worker").tasks.update(addresses)
    server.default_session_config.CopyFrom(context.context().config)
    leader = f"/job:worker/replica:0/task:{min(addresses)}"
    server.default_session_config.experimental.collective_group_leader = leader
    send_in_one_piece(server.default_session_config)
    return server
