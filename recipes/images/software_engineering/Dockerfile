FROM tmax/toolchains

RUN apt-install autoconf automake gdb libsqlite3-dev libtool nasm ninja-build nodejs python3-flask shellcheck \
    valgrind
