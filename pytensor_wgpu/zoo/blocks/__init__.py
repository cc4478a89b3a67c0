"""The parts that several of the zoo's layers share."""
