"""The SHARP parameters' names, which the store and the features share."""

FORCES = ("totfx", "totfy", "totfz", "totbsq", "epsx", "epsy", "epsz")
PARAMETERS = (
    *("usflux", "meangam", "meangbt", "meangbz", "meangbh", "meanjzd", "totusjz", "meanalp", "meanjzh", "totusjh"),
    *("absnjzh", "savncpp", "meanpot", "totpot", "meanshr", "shrgt45", "r_value", "area_acr"),
    *FORCES,
)
COMPUTED = (*PARAMETERS, "true_meanpot", "true_totpot", "true_meanshr", "true_shrgt45")
