"""The engines that run on torch and Pyro. Nothing outside imports them until they are used."""
