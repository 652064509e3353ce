# Problem: a parameter server makes a small model slower. Every step pulls all weights from the ps and pushes
# all gradients back, and a step of a few milliseconds cannot hide that.
# Cure: give each step more work (--batch-size=256), or use one device: keep only the master and compare
# examples/s. For a model this small, one device may well be the fastest job.
#
# Needs TensorFlow 1.15 or 2.15. A second run resumes from /tmp/ps-cifar.
apiVersion: disttrain.dev/v1
kind: DistTrainJob
metadata:
  name: ps-cifar
spec:
  strategy: Estimator
  image: example.com/ps-cifar:1
  command: [python, train.py]
  args: [--checkpoint-dir=/tmp/ps-cifar]
  roles:
    master: {replicas: 1}  # the script's name for its chief
    worker: {replicas: 1}
    ps: {replicas: 1}
  template:
    spec:
      containers:
        - name: trainer
          volumeMounts: [{name: shared, mountPath: /tmp/ps-cifar}]
      volumes:
        - name: shared
          persistentVolumeClaim: {claimName: ps-cifar}  # ReadWriteMany
