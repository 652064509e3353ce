# A network whose one wide layer makes every step exchange 126 MB: a second worker adds little on a slow link.
apiVersion: disttrain.dev/v1
kind: DistTrainJob
metadata:
  name: wide-cnn
spec:
  strategy: MultiWorkerMirrored
  image: example.com/trainer:1 # any image with TensorFlow and train.py
  command: [python, train.py]
  env:
    - {name: STEPS, value: "10"}
  roles:
    worker: {replicas: 2}
