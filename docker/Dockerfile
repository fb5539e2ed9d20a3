# From the repository's root:  docker build -f docker/Dockerfile -t sparkprep .
# BASE is any Debian or Ubuntu image whose python3 is 3.10 or newer, and whose default Java is 17 or 21.
ARG BASE=docker.io/library/debian:bookworm-slim
FROM ${BASE}

# Spark's scripts call ps. tini reaps the JVM and the Python workers, and passes signals on.
RUN apt-get update \
    && apt-get install -y --no-install-recommends default-jre-headless procps python3-venv tini \
    && rm -rf /var/lib/apt/lists/*

ENV PATH=/opt/venv/bin:$PATH LANG=C.UTF-8 PYSPARK_PYTHON=/opt/venv/bin/python
WORKDIR /opt/sparkprep

# The dependencies get a layer of their own, which a change of code leaves alone.
ARG EXTRAS=connect,test
ARG PACKAGES=""
COPY setup.cfg pyproject.toml ./
COPY sparkprep/__init__.py sparkprep/
RUN python3 -m venv /opt/venv && pip install --no-cache-dir --editable ".[${EXTRAS}]" ${PACKAGES}
COPY . .

# The JVM maps Spark's classes from this archive, and starts sooner. One that no longer fits the jars is ignored.
RUN python docker/class-archive /opt/spark.jsa
ENV SPARK_SUBMIT_OPTS="-XX:SharedArchiveFile=/opt/spark.jsa -Xlog:cds*=off"

# Hadoop needs a name for its user's id. Match UID to the owner of the folders that you mount.
ARG UID=1000
RUN useradd --create-home --non-unique --uid "${UID}" spark && install -d -o spark /data
USER spark
WORKDIR /data

ENTRYPOINT ["tini", "--"]
CMD ["sh", "-c", "cd /opt/sparkprep && exec pytest -q -p no:cacheprovider"]
