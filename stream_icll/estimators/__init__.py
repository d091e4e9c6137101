"""The model as a river classifier and as a scikit-learn one."""
