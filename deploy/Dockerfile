# This stage has a C compiler, because Faust has no wheel for Arm.
FROM python:3.13.16-trixie AS build
COPY . /opt/source
RUN python -m venv --without-pip /opt/venv \
    && python -m pip --python /opt/venv/bin/python install --no-cache-dir \
        --constraint /opt/source/deploy/constraints.txt /opt/source

FROM python:3.13.16-slim-trixie
COPY --from=build /opt/venv /opt/venv
# Nothing is written outside /var/lib/collstream, so the root may be read-only.
ENV PATH=/opt/venv/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    NUMBA_CACHE_DIR=/var/cache/collstream \
    TMPDIR=/var/lib/collstream \
    COLLSTREAM_DATA_DIR=/var/lib/collstream \
    COLLSTREAM_HTTP_HOST=0.0.0.0
# A new volume takes its folder's mode, which lets any user id write. What is written there is private to that user.
RUN useradd --uid 10001 --user-group --create-home collstream \
    && install -d -o collstream -g collstream /var/cache/collstream \
    && install -d -m 1777 /var/lib/collstream
USER 10001:10001
WORKDIR /var/lib/collstream

# The kernels are for this processor, since portable ones would lack its vector instructions. On another, a worker
# compiles again as it starts.
RUN python -c "from collstream.pipeline.backtest.warm_up import compile_kernels; compile_kernels()"

EXPOSE 9464
ENTRYPOINT ["collstream"]
CMD ["worker"]
