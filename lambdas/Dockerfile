# `flareless deploy` builds this from the folder that deployment/images.py writes, for linux/amd64 or linux/arm64.
ARG PYTHON
FROM python:${PYTHON}-slim AS worker
COPY requirements.txt constraints.txt /tmp/
RUN pip install --no-cache-dir --requirement /tmp/requirements.txt --constraint /tmp/constraints.txt
ENV PYTHONPATH=/app MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=134217728
WORKDIR /app
COPY app /app
ARG TAG
# Numba writes its cache for the owner alone, and workers run as other users.
RUN python -m lambdas.warm "${TAG}" && python -m compileall -q /app && chmod -R a+rX /app

FROM worker AS aws
RUN pip install --no-cache-dir awslambdaric --constraint /tmp/constraints.txt
ENTRYPOINT ["python", "-m", "awslambdaric"]
CMD ["lambdas.aws.handler"]

FROM worker AS ibm
USER 1000
ENV HOME=/tmp
ENTRYPOINT ["python", "-m", "lambdas.ibm"]
