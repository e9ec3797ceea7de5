FROM tmax/toolchains

RUN apt-install elfutils gdb lsof ltrace python3-dbg strace tcpdump valgrind
