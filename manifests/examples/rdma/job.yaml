# Horovod over InfiniBand or RoCE, with a pod on each node. docs/networking.md says what the cluster needs.
# The names of the interface, the adapters and the RDMA resource are your cluster's own.
apiVersion: disttrain.dev/v1
kind: DistTrainJob
metadata:
  name: rdma
spec:
  strategy: Horovod
  image: example.com/rdma:1  # TensorFlow, Horovod with NCCL and Gloo, libibverbs, and train.py
  command: [python, train.py]
  network: {interface: ib0}  # for NCCL's sockets and for Gloo
  port: 2222  # this port and the next are the node's: jobs that share nodes need different ones
  env:
    - {name: NCCL_IB_HCA, value: mlx5}  # the adapters, by prefix
    - {name: NCCL_DEBUG, value: INFO}  # NCCL then names its transport, for `disttrain diagnose`
  roles:
    worker:
      replicas: 2
      gpus: 1
      resources:
        limits: {rdma/rdma_shared_device_a: 1}
  template:
    spec:
      hostNetwork: true
      containers:
        - name: trainer
          securityContext:
            capabilities: {add: [IPC_LOCK]}  # RDMA pins memory
