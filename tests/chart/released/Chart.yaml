# What matters to an upgrade, of the last chart that had its CRD in crds/. The tests add that folder.
apiVersion: v2
name: disttrain
version: 0.1.0
