FROM tmax/toolchains

RUN apt-install gfortran libfftw3-dev liblapack-dev python3-h5py python3-matplotlib python3-netcdf4 python3-scipy \
    python3-sympy r-base-core
