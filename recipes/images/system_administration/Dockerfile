FROM tmax/toolchains

RUN apt-install cron dnsutils iproute2 logrotate lsof netcat-openbsd nginx-light openssh-client openssh-server \
    rsync socat supervisor
