FROM tmax/toolchains

RUN apt-install python3-matplotlib python3-pandas python3-scipy python3-sklearn python3-statsmodels
