# TMax's tasks with `base_image: intricate` count on these tools without installing them.
ENV LANG=C.UTF-8 LC_ALL=C.UTF-8 GOPATH=/home/user/go PATH=/home/user/go/bin:/home/user/.cargo/bin:$PATH
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
    autoconf automake binutils build-essential cargo cmake curl espeak espeak-ng expect ffmpeg file gawk gdb git \
    golang-go imagemagick inotify-tools jq libespeak-ng-dev libfreetype6-dev libjpeg-dev liblapack-dev \
    libopenblas-dev libopenmpi-dev libpng-dev libsqlite3-dev libtiff-dev libtool libwebp-dev mailutils \
    mariadb-client nasm netcat-openbsd nginx nodejs npm openmpi-bin pkg-config postfix postgresql-client python3-pip \
    python3-venv redis-server rustc socat sqlite3 sudo tesseract-ocr tesseract-ocr-eng unzip upx-ucl valgrind wget \
    xxd xz-utils zip && \
    rm -r /var/lib/apt/lists/*
RUN pip3 install --no-cache-dir beautifulsoup4 biopython cffi cryptography cython flask imageio lxml matplotlib \
    networkx numpy pandas paramiko pillow psycopg2-binary pybind11 pyinstaller pyserial pytest pyyaml redis requests \
    scikit-learn scipy sympy toml && \
    pip3 install --no-cache-dir --index-url https://download.pytorch.org/whl/cpu torch torchvision
RUN id user || useradd --create-home --shell /bin/bash user
