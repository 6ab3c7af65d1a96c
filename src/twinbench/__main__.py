from twinbench.tasks.program import main

main()
