from torch_neuron.cli import main

main()
