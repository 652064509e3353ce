# Two workers learn scikit-learn's handwritten digits with Keras 3 `fit`, in seconds.
apiVersion: disttrain.dev/v1
kind: DistTrainJob
metadata:
  name: digits
spec:
  strategy: MultiWorkerMirrored
  image: example.com/trainer:1 # any image with TensorFlow, scikit-learn and train.py
  command: [python, train.py]
  roles:
    worker: {replicas: 2}
