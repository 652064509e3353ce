# A step too small to pay for its trips to the ps. Run it as it is, then with BATCH_SIZE=128.
apiVersion: disttrain.dev/v1
kind: DistTrainJob
metadata:
  name: parameter-server
spec:
  strategy: ParameterServer
  image: example.com/parameter-server:1  # TensorFlow and train.py
  command: [python, train.py]  # the chief's; workers and ps serve by themselves
  env:
    - {name: BATCH_SIZE, value: "8"}  # the cure: "128"
  roles:
    chief: {replicas: 1}
    worker: {replicas: 2}
    ps: {replicas: 1}
