"""What the exchange adds to a graph, in one process."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

from disttrain_trainer.data_parallel.collectives import order_collectives
from disttrain_trainer.exchange.products import product_of
from disttrain_trainer.frameworks.tf2.internals import TensorFlowInternals
from disttrain_trainer.runtime import graphs

pytestmark = pytest.mark.training


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("window", [(1, 1), (3, 3), (2, 4)])
def test_a_convolutions_factors_multiply_to_its_gradient(window, padding):
    random = np.random.default_rng(0)
    kernel = random.normal(size=(*window, 3, 5)).astype("float32")
    for side, strides in itertools.product([(6, 7), (7, 8)], [(1, 1), (2, 2), (3, 1)]):

        @tf.function(autograph=False)
        def gradients(x, kernel, strides=strides):
            (whole,) = tf.gradients(tf.sin(tf.nn.conv2d(x, kernel, strides, padding)), kernel)
            x, dy, _, *ways = product_of(whole, kernel.shape)
            return whole, *(multiply(x, dy) for multiply in ways)

        whole, *products = gradients(random.normal(size=(2, *side, 3)).astype("float32"), kernel)
        np.testing.assert_allclose(products, [whole, whole], atol=1e-4)


def test_under_nccl_a_collective_waits_for_earlier_collectives_and_for_no_other_branch():
    def reduce(tensor, key):
        options = {"group_size": 2, "group_key": 1, "merge_op": "Add", "final_op": "Id"}
        return tf.raw_ops.CollectiveReduceV2(input=tensor, instance_key=key, ordering_token=[], **options)

    @tf.function(autograph=False)
    def step(x, chosen):
        late = tf.cond(chosen, lambda: x, lambda: -x, name="disttrain_exchange/late")
        return tf.cond(chosen, lambda: reduce(x, 1), lambda: x, name="first"), reduce(late, 2)

    graph = step.get_concrete_function(tf.TensorSpec([2]), tf.TensorSpec([], tf.bool)).graph
    order_collectives(TensorFlowInternals(), graph)
    first, second = map(graph.get_operation_by_name, ["first", "CollectiveReduceV2"])
    assert first in second.control_inputs
    assert not [op for op in graphs.ancestors([first]) if "late" in op.name]
