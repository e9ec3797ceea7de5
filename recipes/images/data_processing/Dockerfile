FROM tmax/toolchains

RUN apt-install csvkit datamash miller parallel python3-chardet python3-lxml python3-openpyxl python3-pandas
