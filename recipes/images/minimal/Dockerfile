FROM debian:12-slim

ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8
RUN printf '%s\n' '#!/bin/sh -e' 'export DEBIAN_FRONTEND=noninteractive' \
      'apt-get -qq -o Acquire::Retries=3 -o APT::Update::Error-Mode=any update' \
      'apt-get -qq -o Acquire::Retries=3 install --no-install-recommends "$@" >/dev/null' \
      'rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb' >/usr/local/sbin/apt-install && \
    chmod 755 /usr/local/sbin/apt-install && apt-install python3 python3-pytest curl procps

# The agent is not root, so the verifier's tools, tests and reward are out of its reach, and so is /private.
RUN useradd --create-home --shell /bin/bash agent && install -d -o agent -g agent /app && install -d -m 700 /private
WORKDIR /app
CMD ["bash"]
