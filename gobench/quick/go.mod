module twinbench/quick

go 1.19
