summary: Drawing sound conclusions and predictions from imperfect data.
image: data_science

skills:
  cleaning:
    - imputing missing values
    - finding outliers robustly
    - linking records that nearly match
    - reconciling units
    - detecting mislabelled rows
    - recognising sentinel values
  features:
    - encoding rare categories
    - building lagged features
    - weighting terms in text
    - reducing dimensions
    - fitting transforms on training data alone
  modelling:
    - fitting a regularised regression
    - classifying with unbalanced classes
    - choosing a number of clusters
    - forecasting a seasonal series
    - recommending from sparse ratings
    - tuning with a fixed budget
  evaluation:
    - splitting by group or by time
    - calibrating probabilities
    - choosing a threshold from costs
    - finding leakage
    - comparing errors between subgroups
    - measuring drift
  inference:
    - bootstrapping an interval
    - analysing a controlled experiment
    - correcting for many comparisons
    - adjusting for a confounder
    - estimating survival with censoring
    - weighting a biased sample
  reproducibility:
    - turning a notebook into a pipeline
    - controlling every random seed
    - recording where a result came from
    - scoring in batches from saved parameters
    - drawing figures with no display

personas:
  - an epidemiologist with late and missing reports
  - a retail planner ordering for a holiday
  - a doctoral student answering a reviewer
  - a credit analyst who must explain each refusal
  - an agronomist comparing field trials
  - a marketer who wants to stop a test early
  - a maintenance engineer predicting pump failures
  - a pollster whose sample skews old

anchors:
  - a scaler fitted before the data was split
  - a trend that reverses within every subgroup
  - gene names that a spreadsheet turned into dates
  - the same patient on both sides of a split
  - columns in a different order at prediction time
