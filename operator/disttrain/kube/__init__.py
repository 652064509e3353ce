"""The Kubernetes back end: objects, the operator, and the client behind the cluster commands."""
