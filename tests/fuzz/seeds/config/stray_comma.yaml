[a]
, b
