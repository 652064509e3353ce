"""The Helm chart, as Helm and a real API server see it."""
