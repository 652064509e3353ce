apiVersion: apps/v1
kind: Deployment
metadata:
  name: disttrain
spec:
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels: {app.kubernetes.io/name: disttrain, app.kubernetes.io/instance: disttrain}
  template:
    metadata:
      labels: {app.kubernetes.io/name: disttrain, app.kubernetes.io/instance: disttrain}
    spec:
      containers:
        - name: operator
          image: {{ .Values.image.repository }}:0.1.0
          args: [operator, --metrics-port={{ .Values.metrics.port }}]
