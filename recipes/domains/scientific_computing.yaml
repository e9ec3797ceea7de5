summary: Numerical work whose results must be accurate, stable and reproducible.
image: scientific_computing

skills:
  linear_algebra:
    - solving sparse systems
    - handling ill conditioning
    - finding leading eigenvalues
    - fitting by least squares
    - preconditioning an iteration
  simulation:
    - integrating stiff equations
    - choosing a stable time step
    - applying boundary conditions
    - conserving energy in a particle system
    - estimating by Monte Carlo
    - simulating discrete events
  optimisation:
    - bracketing a root
    - fitting a nonlinear model
    - optimising under constraints
    - checking gradients numerically
    - escaping local minima
  signals:
    - estimating a spectrum
    - designing a filter
    - resampling without aliasing
    - separating overlapping peaks
    - aligning by cross-correlation
    - tracking a state through noise
  accuracy:
    - summing without cancellation
    - measuring the order of convergence
    - propagating uncertainty
    - working in logarithms
    - testing against an exact solution
    - integrating near a singularity
  research_data:
    - reading gridded array files
    - converting coordinate systems
    - aligning biological sequences
    - parsing molecular structures
    - checkpointing a long run
    - calling Fortran routines

personas:
  - a climate scientist regridding model output
  - an astronomer looking for a period in sparse readings
  - a chemist fitting reaction rates
  - a structural engineer checking a bridge's vibration
  - a bioinformatician with noisy reads
  - a physicist who has inherited a supervisor's code
  - a hydrologist calibrating a river model
  - a battery researcher analysing charge cycles

anchors:
  - a variance computed as the difference of two large sums
  - two modules that disagree about units
  - a matrix passed in row order to a routine that expects columns
  - a clock that adds a tenth of a second in binary
  - parallel workers that all have the same seed
