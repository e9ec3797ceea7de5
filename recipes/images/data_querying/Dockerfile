FROM tmax/toolchains

RUN apt-install libsqlite3-dev libxml2-utils miller python3-networkx python3-pandas python3-rdflib \
    python3-sqlalchemy
