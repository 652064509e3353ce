# A tag vVERSION publishes both images, the wheel and the chart. docs/images.md lists the settings.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  REGISTRY: ${{ vars.REGISTRY }}

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check the tag and the settings
        run: |
          version=$(sed --quiet 's/^__version__ = "\(.*\)"$/\1/p' operator/disttrain/__init__.py)
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "::error::$GITHUB_REF_NAME is not the package's version: tag v$version, or change __version__"
            exit 1
          fi
          if [ -z "$REGISTRY" ]; then
            echo "::error::The images have nowhere to go: set the repository's variable REGISTRY to HOST/OWNER"
            exit 1
          fi

  test:
    needs: check
    uses: ./.github/workflows/test.yaml

  images:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      matrix:
        include:
          - name: disttrain
            file: Dockerfile
            probe: import disttrain.kube.operator
          - name: disttrain-gpu
            file: Dockerfile.gpu
            probe: import horovod.tensorflow as hvd; assert hvd.nccl_built() and hvd.gloo_built()
    env:
      NAME: ${{ matrix.name }}
      FILE: ${{ matrix.file }}
      PROBE: ${{ matrix.probe }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Make room for CUDA
        if: matrix.name == 'disttrain-gpu'
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Build, and try the result
        run: |
          docker build --file "$FILE" --tag "$NAME" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" .
          docker run --rm --network=none --entrypoint=python "$NAME" -c "$PROBE"
      - name: Push
        env:
          USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
          docker tag "$NAME" "$REGISTRY/$NAME:${GITHUB_REF_NAME#v}"
          docker push "$REGISTRY/$NAME:${GITHUB_REF_NAME#v}"

  release:
    needs: images
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make dist
      - name: Publish the wheel and the chart
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*.whl dist/*.tgz
