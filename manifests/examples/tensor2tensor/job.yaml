# Problem: under tf-operator this shape hangs. Its TF_CONFIG names neither a chief nor a master, so nobody
# initialises the variables, and every worker waits for them.
# Cure: worker-0 becomes the chief, and DistTrain adds the cluster flags. The script is t2t-trainer itself.
# For synchronous training, set `tensor2tensor: {sync: true}` and keep one worker: the ps then do the computing.
#
# Needs tensor2tensor 1.15.7 on TensorFlow 1.15. A second run resumes from /tmp/tensor2tensor.
apiVersion: disttrain.dev/v1
kind: DistTrainJob
metadata:
  name: tensor2tensor
spec:
  strategy: Tensor2Tensor
  image: example.com/tensor2tensor:1
  command: [t2t-trainer]
  args:
    - --generate_data
    - --problem=tiny_algo
    - --model=transformer
    - --hparams_set=transformer_tiny
    - --hparams=batch_size=256
    - --train_steps=100
    - --data_dir=/tmp/tensor2tensor/data
    - --tmp_dir=/tmp/tensor2tensor/scratch
    - --output_dir=/tmp/tensor2tensor/model
  roles:
    ps: {replicas: 2}
    worker: {replicas: 2}
  template:
    spec:
      containers:
        - name: trainer
          volumeMounts: [{name: shared, mountPath: /tmp/tensor2tensor}]
      volumes:
        - name: shared
          persistentVolumeClaim: {claimName: tensor2tensor}  # ReadWriteMany
