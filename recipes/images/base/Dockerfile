ARG FROM=debian:12-slim
FROM $FROM

# The agent is not root, so the verifier's tools, tests and reward are out of its reach.
RUN useradd --create-home --shell /bin/bash agent && install -d -o agent -g agent /app

ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8
WORKDIR /app
CMD ["bash"]
