# This stage has a C compiler, because Faust has no wheel for Arm.
FROM python:3.13.16-trixie AS build
COPY . /opt/source
RUN python -m venv --without-pip /opt/venv \
    && python -m pip --python /opt/venv/bin/python install --no-cache-dir /opt/source

FROM python:3.13.16-slim-trixie
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    NUMBA_CACHE_DIR=/var/cache/collstream \
    COLLSTREAM_DATA_DIR=/var/lib/collstream \
    COLLSTREAM_HTTP_HOST=0.0.0.0
RUN useradd --uid 10001 --user-group --create-home collstream \
    && install -d -o collstream -g collstream /var/cache/collstream /var/lib/collstream
USER 10001:10001
WORKDIR /var/lib/collstream

# The user compiles, and so owns the cache: numba ignores a folder that it cannot write to. The kernels are for this
# processor, since portable ones would lack its vector instructions. On another, a worker compiles again as it starts.
RUN python -c "from collstream.pipeline.backtest.warm_up import compile_kernels; compile_kernels()"

EXPOSE 9464
ENTRYPOINT ["collstream"]
CMD ["worker"]
