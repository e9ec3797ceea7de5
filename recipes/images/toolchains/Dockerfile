FROM tmax/minimal

RUN apt-install build-essential cargo cmake file gawk git golang-go jq less pkg-config python3-pip python3-requests \
    python3-venv python3-yaml rustc sqlite3 unzip xxd xz-utils zip
