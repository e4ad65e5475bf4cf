# Any base will do that has Python 3.11 or newer, with venv, and CA certificates.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS build
# For a private index, or a proxy with a CA of its own.
ARG PIP_INDEX_URL
ARG PIP_CERT
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/tools/bin:$PATH
WORKDIR /src
COPY deploy/requirements.txt deploy/build-requirements.txt ./
RUN python3 -m venv --without-pip /opt/lbsync \
 && python3 -m venv /opt/tools \
 && pip install --no-deps -r build-requirements.txt \
 && pip --python /opt/lbsync/bin/python install --no-deps -r requirements.txt
COPY . .
RUN pip wheel --no-deps --no-build-isolation --wheel-dir /wheels . \
 && pip --python /opt/lbsync/bin/python install --no-deps /wheels/*.whl \
 && pip --python /opt/lbsync/bin/python check

FROM ${BASE_IMAGE}
COPY --from=build /opt/lbsync /opt/lbsync
# /dev/shm can be written under a read-only root, and unlike an emptyDir it does not stop `kubectl drain`.
ENV PATH=/opt/lbsync/bin:$PATH PYTHONUNBUFFERED=1 TMPDIR=/dev/shm
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
EXPOSE 10270
ENTRYPOINT ["lbsync"]
CMD ["--help"]
