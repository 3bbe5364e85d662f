"""The PyTorch networks.

Every ReLU is its own `nn.ReLU`, used once and never in place: DeepLIFT and guided backpropagation
hook these modules, and miss or mishandle any other kind.
"""
