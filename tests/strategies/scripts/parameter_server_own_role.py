"""A role's own command: a ps that starts its own server, or an evaluator that waits for the chief."""

import json
import os
import sys
import time

task = json.loads(os.environ["TF_CONFIG"])["task"]["type"]
if task == "evaluator":
    while not os.path.exists(os.path.join(sys.argv[1], "counts.json")):
        time.sleep(0.1)
    print("the evaluator saw the chief's result")
else:
    import tensorflow as tf

    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    server = tf.distribute.Server(resolver.cluster_spec(), job_name=task, task_index=resolver.task_id)
    print(f"the {task} runs its own command")
    server.join()
