"""The first step of molecular dynamics in OpenMM: a box of water, with PME and a barostat."""

import openmm
from openmm import app, unit

force_field = app.ForceField("amber14/tip3p.xml")
box = app.Modeller(app.Topology(), [])
box.addSolvent(force_field, boxSize=openmm.Vec3(2.2, 2.2, 2.2))
system = force_field.createSystem(box.topology, nonbondedMethod=app.PME, rigidWater=False)
system.addForce(openmm.MonteCarloBarostat(1 * unit.bar, 300 * unit.kelvin))
restraint = openmm.CustomExternalForce("100 * periodicdistance(x, y, z, 0, 0, 0)^2")
restraint.addParticle(0)
system.addForce(restraint)

integrator = openmm.LangevinMiddleIntegrator(300, 1, 0.001)
context = openmm.Context(system, integrator, openmm.Platform.getPlatformByName("HIP"))
context.setPositions(box.positions)
integrator.step(1)
context.getState(energy=True)
