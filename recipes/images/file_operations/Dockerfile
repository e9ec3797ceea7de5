FROM tmax/toolchains

RUN apt-install attr bzip2 cpio csvkit p7zip-full python3-chardet rename rsync tree xmlstarlet zstd
