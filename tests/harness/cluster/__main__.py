"""`make cluster`: keeps the cluster up, with this checkout's operator, until it is interrupted."""

import contextlib
import os
import signal
import sys

import yaml

from tests.harness import cluster as clusters
from tests.harness import tools
from tests.harness.cluster import mounts

_INSTRUCTIONS = """\
The cluster is up until you press Ctrl-C. In another root shell:

    export KUBECONFIG={cluster.kubeconfig}
    export PATH={python_bin}:{tools_bin}:$PATH
    disttrain submit {example} --wait
    kubectl get disttrainjobs,pods --output=wide

After a change to the code:

    kubectl rollout restart deployment/disttrain --namespace={namespace}

Prometheus: {cluster.prometheus.url}
Logs:       {cluster.folder}"""


def main() -> None:
    if os.geteuid():
        sys.exit("The two-node cluster needs root: sudo make cluster")
    with contextlib.suppress(KeyboardInterrupt), clusters.running() as cluster:
        cluster.install_operator()
        example = cluster.folder / "digits.yaml"
        example.write_text(yaml.safe_dump(mounts.example("digits")))
        instructions = _INSTRUCTIONS.format(
            cluster=cluster,
            python_bin=os.path.dirname(sys.executable),
            tools_bin=tools.folder(),
            example=example,
            namespace=clusters.OPERATOR_NAMESPACE,
        )
        print(instructions, flush=True)
        signal.pause()


main()
