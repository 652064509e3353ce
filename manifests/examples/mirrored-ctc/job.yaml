# Three devices that each repeat the others' work. Run it as it is, then with BATCHES=split.
apiVersion: disttrain.dev/v1
kind: DistTrainJob
metadata:
  name: mirrored-ctc
spec:
  strategy: Mirrored
  image: example.com/mirrored-ctc:1  # TensorFlow and train.py
  command: [python, train.py]
  env:
    - {name: BATCHES, value: whole}  # the cure: split
  roles:
    worker: {replicas: 1}  # add `gpus: 3`; without GPUs the script makes three logical CPU devices
