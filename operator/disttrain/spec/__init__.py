"""The DistTrainJob resource: its models, its rules, its CRD, and reading it from files."""
