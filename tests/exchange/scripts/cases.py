"""One worker of a group that trains tiny models under many methods, and writes what came of each as JSON.

Usage: cases.py KERAS DEVICES OUTPUT CASE... where a case is SCENARIO:METHOD.
"""

import contextlib
import hashlib
import importlib
import json
import os
import sys
import tempfile

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import config

from disttrain_trainer import exchange
from disttrain_trainer.exchange import auto, link_price, manager, trial
from disttrain_trainer.protocol.exchange_settings import Settings
from disttrain_trainer.runtime import session

library, devices, output, *cases = sys.argv[1:]
keras = importlib.import_module(library)
collectives = set()
create_op = tf.Graph._create_op_internal


def note_collective(*arguments, **options):
    op = create_op(*arguments, **options)
    if op.type.startswith("Collective"):
        collectives.add((op.type, op.get_attr("T").name))
    return op


tf.Graph._create_op_internal = note_collective

if devices == "1":
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
else:
    # Logical CPUs stand in for a worker's GPUs.
    from tensorflow.python.distribute.collective_all_reduce_strategy import CollectiveAllReduceExtended

    logical = [tf.config.LogicalDeviceConfiguration()] * int(devices)
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], logical)
    CollectiveAllReduceExtended._initialize_local_devices = lambda self, resolver, worker: (
        tuple(f"{worker}/device:CPU:{index}" for index in range(int(devices))),
        "CPU",
    )
    strategy = tf.distribute.MultiWorkerMirroredStrategy()

WORKER = json.loads(os.environ["TF_CONFIG"])["task"]["index"]
REPLICAS = strategy.num_replicas_in_sync
# The first kernel is just over a megabyte, so that it travels alone.
WIDTH, HIDDEN, CLASSES = 1024, 260, 4
TRUTH = np.random.default_rng(0).normal(size=(WIDTH, CLASSES)).astype("float32") / 32


def fixed(seed):
    return keras.initializers.GlorotUniform(seed=seed)


def network():
    return keras.Sequential(
        [
            keras.Input((WIDTH,)),
            keras.layers.Dense(HIDDEN, activation="tanh", kernel_initializer=fixed(1)),
            keras.layers.Dense(CLASSES, kernel_initializer=fixed(2), dtype="float32"),
        ]
    )


def batches(rows=lambda replica: 8, scale=lambda replica: 1):
    """A batch for each replica of this worker, different on every replica."""

    def batch(context):
        replica = WORKER * int(devices) + context.replica_id_in_sync_group % int(devices)
        x = np.random.default_rng(replica + 1).normal(size=(rows(replica), WIDTH)).astype("float32")
        return tf.constant(x), tf.constant(x @ TRUTH * np.float32(scale(replica)))

    return strategy.experimental_distribute_values_from_function(batch)


def loss_of(model, x, y):
    return tf.reduce_sum(tf.square(model(x) - y)) / (8 * REPLICAS)


def stepper(model, *optimizers, compiled=True):
    """A step in which the optimizers share the model's variables out."""

    def step(batch):
        with tf.GradientTape() as tape:
            loss = loss_of(model, *batch)
        pairs = list(zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables))
        for index, optimizer in enumerate(optimizers):
            optimizer.apply_gradients(pairs[index :: len(optimizers)])

    def run(batch):
        strategy.run(step, args=(batch,))

    return tf.function(run, autograph=False) if compiled else run


def train(make_optimizers, feed, compiled=True):
    with strategy.scope():
        model = network()
        optimizers = make_optimizers()
    step = stepper(model, *optimizers, compiled=compiled)
    for batch in feed:
        step(batch)
    return outcome(model)


def outcome(model, **more):
    weights = np.concatenate([each.ravel() for each in model.get_weights()])
    variables = [getattr(each, "_value", each) for each in model.trainable_variables]
    copies = zip(*(variable.values for variable in variables))
    digests = [
        hashlib.sha256(b"".join(each.numpy().tobytes() for each in copy)).hexdigest() for copy in copies
    ]
    return {"digests": digests, "sample": weights[::97].tolist(), **more}


def sgd(**options):
    return keras.optimizers.SGD(0.001, **options)


def untrained():
    with strategy.scope():
        return outcome(network())


def loop():
    """The steps are short, so that local steps and shared ones lead to nearly the same place."""
    return train(lambda: [keras.optimizers.SGD(2e-4, momentum=0.5)], [batches()] * 10)


def eager():
    return train(lambda: [sgd()], [batches()] * 3, compiled=False)


def clipped():
    return train(lambda: [sgd(global_clipnorm=0.5)], [batches()] * 3)


def two_optimizers():
    return train(lambda: [sgd(), sgd(momentum=0.5)], [batches()] * 3)


def legacy():
    return train(lambda: [keras.optimizers.legacy.SGD(0.001)], [batches()] * 3)


def own_aggregator():
    def aggregator(pairs):
        gradients, variables = zip(*pairs)
        return list(zip(tf.distribute.get_replica_context().all_reduce("SUM", gradients), variables))

    return train(
        lambda: [keras.optimizers.legacy.SGD(0.001, gradient_aggregator=aggregator)], [batches()] * 3
    )


def uneven():
    """Only some workers retrace; one batch is empty, and one too long for its factors to pay."""
    return train(lambda: [sgd()], [batches(lambda replica, n=n: n if replica else 8) for n in (8, 3, 0, 200)])


def huge():
    return train(lambda: [keras.optimizers.SGD(1e-11)], [batches(scale=lambda replica: 1e9)] * 2)


def sparse_and_missing():
    with strategy.scope():
        model = keras.Sequential([keras.Input((2,), dtype="int32"), keras.layers.Embedding(50, 4, fixed(3))])
        unused = model.add_weight(name="unused", shape=[3], initializer="ones")
        optimizer = sgd()

    def step():
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(model(tf.stack([[0, 24 + replica]])) - 1))
        variables = [unused, *model.layers[0].trainable_variables]
        gradients = tape.gradient(loss, variables)
        assert gradients[0] is None and isinstance(gradients[1], tf.IndexedSlices)
        optimizer.apply_gradients(zip(gradients, variables))

    tf.function(lambda: strategy.run(step), autograph=False)()
    return outcome(model, sample=model.layers[0].get_weights()[0].ravel().tolist())


def images(sides, signature=None, **options):
    """A step of a large convolution for each of `sides`, which gives the images' side on each worker."""
    with strategy.scope():
        convolution = keras.layers.Conv2D(
            256, 3, padding="same", kernel_initializer=fixed(4), use_bias=False, **options
        )
        model, optimizer = keras.Sequential([keras.Input((None, None, 128)), convolution]), sgd()

    def apply(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(model(x) - 1)) / 100
        optimizer.apply_gradients([(tape.gradient(loss, convolution.kernel), convolution.kernel)])

    step = tf.function(lambda x: strategy.run(apply, args=(x,)), input_signature=signature, autograph=False)
    for side in sides:
        shape = (3 - WORKER % 2, *side[WORKER % 2], 128)
        step(tf.constant(np.random.default_rng(WORKER).normal(size=shape), tf.float32))
    return outcome(model)


def small_images():
    return images([[(2, 2), (2, 2)]] * 2)


def dilated_images():
    return images([[(3, 4), (3, 4)]], dilation_rate=2)


def unlike_images():
    """As many numbers in another shape; then another size, for which only one worker traces again."""
    return images([[(1, 4), (4, 1)], [(1, 4), (2, 3)]])


def images_of_unknown_size():
    return images([[(2, 2), (2, 2)]] * 2, [tf.TensorSpec([None, None, None, 128])] if WORKER else None)


def lookups(table_rows, optimizer):
    """Each replica looks up the same 32 ids, 8 times each."""
    with strategy.scope():
        model = keras.Sequential(
            [keras.Input((1,), dtype="int32"), keras.layers.Embedding(table_rows, 64, fixed(3))]
        )
        optimizer = optimizer()
    ids = np.random.default_rng(WORKER).permutation(256)[:, None] % 32
    targets = np.random.default_rng(WORKER).normal(size=(256, 1, 64)).astype("float32")

    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(model(tf.constant(ids)) - targets))
        gradients = tape.gradient(loss, model.trainable_variables)
        optimizer.apply_gradients(zip(gradients, model.trainable_variables))

    tf.function(lambda: strategy.run(step), autograph=False)()
    return outcome(model, sample=model.get_weights()[0].ravel().tolist())


def lookups_added():
    return lookups(1000, sgd)


def lookups_as_table():
    return lookups(16 * REPLICAS, sgd)


def lookups_clipped():
    return lookups(1000, lambda: sgd(clipnorm=100))


def lookups_that_one_worker_reads():
    """The first worker's graph then cannot add up rows, and the others' can."""
    return lookups(16 * REPLICAS, lambda: LoggingSGD(0.001))


class LoggingSGD(keras.optimizers.SGD):
    def update_step(self, gradient, *arguments):
        if WORKER == 0:
            tf.print(tf.norm(gradient.values))
        super().update_step(gradient, *arguments)


def input_that_runs_out():
    """Every length is a constant here, so no collective needs the input for its own."""
    with strategy.scope():
        layers = [
            keras.layers.Embedding(9000, 512, fixed(5)),
            keras.layers.Flatten(),
            keras.layers.Dense(512, kernel_initializer=fixed(6)),
        ]
        model, optimizer = keras.Sequential([keras.Input((1,), dtype="int32"), *layers]), sgd(clipnorm=1)

    def apply(ids):
        with tf.GradientTape() as tape:
            loss = loss_of(model, ids, 1)
        optimizer.apply_gradients(
            zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        )

    step = tf.function(lambda batches: strategy.run(apply, args=(next(batches),)), autograph=False)
    epoch = tf.data.Dataset.from_tensor_slices(np.arange(4)[:, None] + WORKER).batch(4, drop_remainder=True)
    for _ in range(20):
        batches = iter(epoch)
        step(batches)
        with contextlib.suppress(tf.errors.OutOfRangeError):
            step(batches)
    return outcome(model)


def deterministic():
    """TensorFlow then refuses to read a clock in a graph."""
    tf.random.set_seed(1)
    tf.config.experimental.enable_op_determinism()
    try:
        return {**fit(), "statistics": exchange.statistics()}
    finally:
        config.disable_op_determinism()


def dataset(poisoned_step=None):
    def of_worker(context):
        x = np.random.default_rng(WORKER + 1).normal(size=(7 * int(devices), 8, WIDTH)).astype("float32")
        y = x @ TRUTH
        if WORKER == 1 and poisoned_step is not None:
            y[(poisoned_step + 1) * int(devices) - 1] = np.nan  # The worker's last device.
        return tf.data.Dataset.from_tensor_slices((x, y))

    return strategy.distribute_datasets_from_function(of_worker)


def fit(**options):
    with strategy.scope():
        model = network()
        model.compile(optimizer=sgd(), loss="mse", **options)
    model.fit(dataset(), steps_per_epoch=7, verbose=0)
    return outcome(model)


def fit_in_loops():
    return fit(steps_per_execution=3)


def moving_average():
    """Validation reads the weights, and only then does `fit` replace them by their moving average."""
    with strategy.scope():
        model = network()
        model.compile(optimizer=sgd(use_ema=True, ema_momentum=0.5), loss="mse")
    model.fit(dataset(), steps_per_epoch=7, validation_data=dataset(), validation_steps=1, verbose=0)
    return outcome(model)


def mixed_with_nan():
    keras.mixed_precision.set_global_policy("mixed_float16")
    with strategy.scope():
        model = network()
        model.compile(optimizer=keras.mixed_precision.LossScaleOptimizer(sgd()), loss="mse")
    keras.mixed_precision.set_global_policy("float32")
    model.fit(dataset(poisoned_step=2), steps_per_epoch=7, verbose=0)
    return outcome(model)


def feedback(as_factors=False):
    """One gradient and then zeros: all that arrives after the first step is what error feedback kept.

    Every worker has a gradient of its own. The second step is NaN on one of them, and its update is undone.
    """
    with strategy.scope():
        weight = tf.Variable(tf.zeros([300, 256]))
        optimizer = keras.optimizers.SGD(1.0)
    random = np.random.default_rng(0)
    xs, dys = (random.normal(size=(REPLICAS, 6, length)).astype("float32") for length in weight.shape)
    total = np.concatenate(xs).T @ np.concatenate(dys)

    def apply(dy):
        product = tf.matmul(xs[WORKER], dy, transpose_a=True)
        optimizer.apply_gradients([(product if as_factors else product + 0, weight)])

    step = tf.function(lambda dy: strategy.run(apply, args=(dy,)), autograph=False)
    step(tf.constant(dys[WORKER]))
    first = weight.numpy()
    step(tf.fill([6, 256], np.nan if WORKER else 0.0))
    passed_on = bool(np.isnan(weight.numpy()).any())
    weight.assign(first)

    errors = []
    for _ in range(12):
        errors.append(float(np.linalg.norm(weight.numpy() + total) / np.linalg.norm(total)))
        step(tf.zeros([6, 256]))
    return {"errors": errors, "nan_passed_on": passed_on}


def feedback_of_factors():
    return feedback(as_factors=True)


def product_users():
    """Traces a step, and names the operations that keep a dense layer's whole gradient in its graph."""
    with strategy.scope():
        weight, optimizer = tf.Variable(tf.zeros([WIDTH, HIDDEN])), sgd()
    products = []

    def apply():
        products.append(tf.matmul(tf.ones([8, WIDTH]), tf.ones([8, HIDDEN]), transpose_a=True))
        optimizer.apply_gradients([(products[-1], weight)])

    tf.function(lambda: strategy.run(apply), autograph=False).get_concrete_function()
    return {"users": [op.type for op in products[-1].consumers()]}


def narrow_types():
    """Traces a step that computes in bfloat16, and sums that type, and integers that float32 would round."""
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    with strategy.scope():
        model, optimizer = network(), sgd()
    keras.mixed_precision.set_global_policy("float32")
    stepper(model, optimizer).get_concrete_function(batches())

    @tf.function(autograph=False)
    def add():
        channel = session.current().group.channel(0)
        return [channel.sum([value])[0] for value in (tf.ones([1], tf.bfloat16), tf.constant([2**24 + 1]))]

    return {"sums": [int(total[0]) for total in add()]}


def turns():
    """Workers step apart once, and then stand still. Looks at each one's own copy, which averages nothing."""
    with strategy.scope():
        weight = tf.Variable(tf.zeros([101]))
        optimizer = keras.optimizers.SGD(1.0)

    @tf.function(autograph=False)
    def step(value):
        strategy.run(lambda: optimizer.apply_gradients([(tf.fill([101], value), weight)]))

    steps = []
    for index in range(6):
        step(tf.constant(float(WORKER if index == 0 else 0)))
        steps.append(weight.values[0].numpy().tolist())
    return {"steps": steps}


def turns_of_buckets():
    """As `turns`, with weights in three buckets. Counts those that differ from what they will settle at."""
    with strategy.scope():
        weights = [tf.Variable(tf.zeros(shape)) for shape in ([3], [2, 5], [700, 1001], [300_000])]
        optimizer = keras.optimizers.SGD(1.0)

    @tf.function(autograph=False)
    def step(value):
        strategy.run(
            lambda: optimizer.apply_gradients([(tf.fill(each.shape, value), each) for each in weights])
        )

    unsettled = []
    for index in range(5):
        step(tf.constant(float(WORKER if index == 0 else 0)))
        unsettled.append(sum(int((weight.values[0].numpy() != -1).sum()) for weight in weights))
    return {"unsettled": unsettled}


def resumed():
    """Restores a checkpoint into a new model whose step is already traced."""
    path = os.path.join(tempfile.mkdtemp(dir=os.path.dirname(output)), "checkpoint")
    with strategy.scope():
        first, second, optimizers = network(), network(), (sgd(), sgd())
    before, after, batch = stepper(first, optimizers[0]), stepper(second, optimizers[1]), batches()
    for _ in range(5):
        before(batch)
    tf.train.Checkpoint(weights=first.weights).write(path)
    after.get_concrete_function(batch)
    tf.train.Checkpoint(weights=second.weights).read(path)
    saved = outcome(second)["digests"]
    for _ in range(5):
        after(batch)
    return outcome(second, saved=saved)


def read_by_one_worker():
    with strategy.scope():
        model, optimizer = network(), sgd()
    step, batch = stepper(model, optimizer), batches()
    patience, manager.MEETING_SECONDS = manager.MEETING_SECONDS, 1
    for index in range(6):
        step(batch)
        if WORKER == 0 and index in (1, 2):
            model.weights[0].numpy()
    manager.MEETING_SECONDS = patience
    return outcome(model)


def decisions():
    """Feeds `auto` made-up (step, wait) seconds for each method, which only the last worker sees in full."""
    links = {
        "fast": {"exact": (1, 0.05)},
        "latency": {"exact": (0.01, 0.005)},
        "middling": {"exact": (1.5, 0.5), "fp16": (1.1, 0.1)},
        "slow": {"exact": (9, 8), "fp16": (5, 4), "lowRank": (1.1, 0.1)},
        "no cure": {"exact": (2, 1), "fp16": (2, 1), "lowRank": (2.5, 1)},
    }
    chosen = {}
    internals, group = session.current().internals, session.current().group
    for link, timings in links.items():
        method, now, chosen[link] = auto.Auto(internals, Settings("auto"), []), 1e9, []
        observe = tf.function(
            lambda *seconds, method=method: method.observe(*seconds, group.channel(0)), autograph=False
        )
        for number in range(4 * auto.TRIAL_STEPS):
            chosen[link].append(method.name())
            # A first step computes so slowly that it hides the link.
            step, wait = timings[method.name()] if number else (20, 0)
            now += step
            observe(*tf.unstack(tf.constant([now, wait if WORKER else step], tf.float64)))
    return chosen


def prices():
    """Feeds a link's price made-up (seconds, wait), at the low and at the high price."""
    links = {
        "fast": [(1, 0.1), (0.5, 0)],
        "slow": [(2, 1), (1.5, 0.3)],
        "slow, and factors cost more": [(2, 1), (3, 0)],
    }
    internals, found = session.current().internals, {}
    for link, timings in links.items():
        price, found[link] = link_price.LinkPrice(internals), ""
        for number in range(100):
            is_high = bool(price.decide(price.evidence()) == link_price.HIGH)
            seconds, wait = timings[is_high]
            hiccup = 5 * (number % 20 == 10)
            price.observe(tf.timestamp() + seconds + hiccup, tf.constant(wait + hiccup, tf.float64))
            found[link] += "H" if is_high else "l"
    return found


def trials():
    """The trial that GPUs get, on made-up seconds a step, which only the last worker sees as they are."""
    internals, group, found = session.current().internals, session.current().group, {}
    variable = tf.Variable(tf.zeros([2]))
    for case, (exact_seconds, error) in {"faster": (0.9, 0), "slower": (1.1, 0), "wrong": (0.5, 1)}.items():
        method = trial.Trial(internals, Settings("exact", by_default=True), [variable])
        exact_sum = method._exact.sum
        method._exact.sum = lambda *given, add=exact_sum, error=error: [add(*given)[0] + error * WORKER]

        @tf.function(autograph=False)
        def step(now, method=method):
            channel, own = group.channel(0), tf.identity([1.0, WORKER])
            method.begin([own])
            (total,) = method.sum([trial.Gradient(variable, own)], channel)
            method.observe(now, now, channel)
            return total

        now, sums = 1e9, set()
        for way in [*trial.SCHEDULE, None, None]:
            now += (exact_seconds if WORKER else 0.8) if way == trial._EXACT else 1
            sums.add(tuple(step(tf.constant(now, tf.float64)).numpy().tolist()))
        found[case] = [method.name(), method.reason(), sorted(sums)]
    return found


results = {}
for case in cases:
    print(case, flush=True)
    scenario, method = case.split(":")
    if method == "trial":
        trial.is_needed = lambda devices: True
        session.current().get(manager.Exchange).settings = Settings("exact", by_default=True)
    else:
        exchange.use(method, period=4)
    sent = exchange.statistics()["bytes"] or 0
    collectives.clear()
    results[case] = globals()[scenario]()
    results[case]["collectives"] = sorted(collectives)
    results[case]["bytes"] = (exchange.statistics()["bytes"] or 0) - sent
with open(output, "w") as file:
    json.dump(results, file)
