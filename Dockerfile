# The operator's image. It holds no TensorFlow: training runs in the user's own image.
# Any base with Python 3.11 or later, and its venv module, will do.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS build
WORKDIR /src
RUN python3 -m venv /opt/disttrain
COPY requirements/operator.txt .
RUN /opt/disttrain/bin/pip install --no-cache-dir --no-deps --require-hashes --requirement operator.txt
COPY pyproject.toml README.md LICENSE ./
COPY operator operator
COPY trainer trainer
RUN /opt/disttrain/bin/pip install --no-cache-dir --no-deps . \
    && /opt/disttrain/bin/pip uninstall --yes pip setuptools

FROM ${BASE_IMAGE}
COPY --from=build /opt/disttrain /opt/disttrain
ENV PATH=/opt/disttrain/bin:/usr/local/bin:/usr/bin:/bin PYTHONUNBUFFERED=1
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["disttrain"]
CMD ["operator", "--metrics-port=8080"]
