FROM python:3.11.13-slim-bookworm

ENV PYTHONUNBUFFERED=1 NUMBA_CACHE_DIR=/home/detector/compiled
# LightGBM needs OpenMP.
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
RUN useradd --create-home --uid 10001 detector && install -d -o detector -m 700 /state

WORKDIR /app
COPY pyproject.toml constraints.txt README.md ./
COPY stream_icll stream_icll
RUN pip install --no-cache-dir --constraint constraints.txt '.[avro,confluent,postgres]'
COPY producers producers

USER detector
# Compiles the numeric loops now, rather than at every start.
RUN python -m stream_icll.service.compiling

VOLUME /state
EXPOSE 8080
HEALTHCHECK --interval=10s --start-period=60s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8080/readyz')"]
CMD ["stream-icll", "serve", "--state-dir", "/state", "--http", "0.0.0.0:8080"]
