FROM tmax/toolchains

RUN apt-install gnupg john libssl-dev netcat-openbsd nmap openssh-client openssl python3-cryptography python3-jwt \
    tcpdump yara
