apiVersion: v2
name: disttrain
description: An operator for distributed TensorFlow and Horovod training
type: application
version: 0.2.0
appVersion: 0.2.0
keywords: [tensorflow, horovod, distributed-training, operator]
