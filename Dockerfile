# Any glibc image with Python 3.11 or later and its venv module. google-re2 has no wheel for musl.
ARG BASE=docker.io/library/python:3.13-slim-bookworm

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
RUN python3 -m venv /build && python3 -m venv --without-pip /opt/admission-proxy
COPY pyproject.toml README.md LICENSE ./
COPY .pins/python.txt .pins/
COPY config/policies config/policies
COPY proxy proxy
RUN /build/bin/pip --python /opt/admission-proxy/bin/python install --no-compile --only-binary :all: --constraint .pins/python.txt .

FROM ${BASE}
LABEL org.opencontainers.image.title="admission-proxy" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /opt/admission-proxy /opt/admission-proxy
# A read-only root cannot keep bytecode, and the official images ship none for the standard library. It is not checked
# against file times, since builders round those, and every start would then compile everything again.
RUN python3 -m compileall -f -q --invalidation-mode unchecked-hash -x '/(test|tests|lib2to3|idlelib)/' \
    /opt/admission-proxy/lib "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
ENV PATH=/opt/admission-proxy/bin:$PATH PYTHONDONTWRITEBYTECODE=1 HOME=/nonexistent
# A number, so that the kubelet can tell that it is not root.
USER 65532:65532
EXPOSE 8443 8080
ENTRYPOINT ["admission-proxy"]
# /dev/shm stays writable under a read-only root.
CMD ["serve", "--listen=:8443", "--metrics-listen=:8080", "--cert-dir=/dev/shm/admission-proxy"]
