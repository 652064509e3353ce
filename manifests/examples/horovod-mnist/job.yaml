# An eager Horovod loop scales badly. Run it as it is, then with STEP=compiled, and compare the reports.
apiVersion: disttrain.dev/v1
kind: DistTrainJob
metadata:
  name: horovod-mnist
spec:
  strategy: Horovod
  image: example.com/horovod-mnist:1  # TensorFlow, Horovod with Gloo, and train.py
  command: [python, train.py]
  env:
    - {name: STEP, value: eager}  # the cure: compiled
  roles:
    worker: {replicas: 2}
